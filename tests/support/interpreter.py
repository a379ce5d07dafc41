"""Spare Triton's interpreter the work that has no effect, which is half of its time."""

import dataclasses


def quicken():
    from triton.runtime import interpreter

    # It works out whether each integer operation overflows, and outside its debug mode drops the answer.
    builder = interpreter.interpreter_builder
    if hasattr(builder.options, "sanitize_overflow") and not builder.options.debug:
        builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)

    # It patches the language again at each call of a function. Once a launch for each module is enough.
    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_once(function):
        if function.__module__ in patched:
            return None
        patched.add(function.__module__)
        return patch(function)

    def launch_afresh(*arguments, **constants):
        patched.clear()
        return launch(*arguments, **constants)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, launch_afresh
