"""The Prefect server of a run that has none configured. Runs as a child process.

Prefect's own temporary server takes longer to start, needs no password, prints tracebacks on
Ctrl-C and outlives a killed run. This one serves the same application from the same database.
"""

import asyncio
import os
import secrets
import socket

from filelock import FileLock

from eo_fill.compute.child_process import announcer, wait_for_run_to_end


async def main() -> None:
    announce = announcer()
    password = f"eo-fill:{secrets.token_urlsafe()}"
    os.environ["PREFECT_SERVER_API_AUTH_STRING"] = password
    os.environ["PREFECT_SERVER_REGISTER_BLOCKS_ON_START"] = "false"

    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    app = create_app(ephemeral=True, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on"))
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    home = get_current_settings().home
    # Starting migrates the database, which two servers must not do at once.
    with FileLock(home / "eo-fill-start.lock"):
        serving = asyncio.create_task(server.serve([listener]))
        while not server.started:
            if serving.done():
                return serving.result()
            await asyncio.sleep(0.02)
    announce([f"http://127.0.0.1:{port}/api", password])
    await asyncio.to_thread(wait_for_run_to_end)
    server.should_exit = True
    await serving


if __name__ == "__main__":
    asyncio.run(main())
    os._exit(0)  # tearing the interpreter down would keep the user waiting half a second
