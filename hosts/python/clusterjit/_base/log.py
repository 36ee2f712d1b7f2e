"""Problems that do not fail a run go to the `clusterjit` logger."""


def warn(message: str, error: BaseException | None = None) -> None:
    import logging

    logging.getLogger("clusterjit").warning("%s", message, exc_info=error)


def warn_from_native(message: bytes) -> None:
    warn(message.decode(errors="backslashreplace"))
