BIN := .venv/bin

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@rm -rf build/mypy && mkdir -p build/mypy/paribus
	@ln -s $(addprefix ../../../,bench configs data engine kernels engine/_root/__init__.py engine/_root/__main__.py) build/mypy/paribus
	$(BIN)/mypy
