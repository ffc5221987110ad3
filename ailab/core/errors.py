"""The application's errors. Each message is a sentence that names the cause and the fix."""


class AppError(Exception):
    status = 400
    code = "invalid"

    def __init__(self, message: object, *, code: str | None = None) -> None:
        super().__init__(str(message))
        self.code = code or self.code


class Invalid(AppError):
    pass


class Unauthenticated(AppError):
    status, code = 401, "authentication_failed"


class Forbidden(AppError):
    status, code = 403, "forbidden"


class NotFound(AppError):
    status, code = 404, "not_found"


class Conflict(AppError):
    status, code = 409, "conflict"


class TooLarge(AppError):
    status, code = 413, "too_large"


class TooMany(AppError):
    status, code = 429, "too_many"


class Unavailable(AppError):
    status, code = 503, "unavailable"


class Misconfigured(Unavailable):
    code = "misconfigured"
