"""Answers for git features that are not offered, in the form that their clients display."""

from aiohttp import web

_NO_LFS = (
    "Git LFS is not offered by this server. Keep large files on another LFS server,"
    " and name it as lfs.url in the repository's .lfsconfig."
)
_NO_DUMB_HTTP = "Git's dumb HTTP protocol is not supported. Use a client that speaks smart HTTP.\n"


def no_lfs() -> web.Response:
    media_type = "application/vnd.git-lfs+json"
    return web.json_response({"message": _NO_LFS}, status=404, content_type=media_type)


def no_dumb_http() -> web.Response:
    return web.Response(status=404, text=_NO_DUMB_HTTP)
