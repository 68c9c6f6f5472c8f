"""Makes every error an answer of the form `{"error": message}`."""

import fastapi
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from medic_jax.errors import UserError

RETRY_SECONDS = 5


class Refusal(HTTPException):
    """Raise it in a route to answer with a status and a message."""

    @classmethod
    def busy(cls) -> "Refusal":
        message = f"The server is busy. Try again in {RETRY_SECONDS} seconds."
        return cls(503, message, {"Retry-After": str(RETRY_SECONDS)})

    def response(self) -> JSONResponse:
        return JSONResponse({"error": self.detail}, self.status_code, self.headers)


def install(app: fastapi.FastAPI) -> None:
    """Lets the routes of `app` raise `Refusal`, or `UserError` for status 400."""
    for kind in (HTTPException, RequestValidationError, UserError, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(request: fastapi.Request, error: Exception) -> JSONResponse:
    match error:
        case HTTPException(status_code=404 | 405):
            message = f"There is no {request.method} {request.url.path}. See /openapi.json."
            refusal = Refusal(error.status_code, message, error.headers)
        case HTTPException():
            refusal = Refusal(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            refusal = Refusal(400, " ".join(f"{x['loc'][-1]}: {x['msg']}." for x in error.errors()))
        case UserError():
            refusal = Refusal(400, str(error))
        case _:  # Uvicorn then logs the traceback, and closes the connection.
            cause = (isinstance(error, OSError) and error.strerror) or type(error).__name__
            message = f"The server failed ({cause}). See its log."
            refusal = Refusal(500, message, {"Connection": "close"})
    return refusal.response()
