from tests.support.ptx.cards import compilers  # noqa: F401
