# The monthly service on one GPU host. Copy env.example to .env, fill it in, then:
#
#   docker compose up --build --detach
#
# Only Prefect (4200) and the catalog (8080) are published, and only on loopback.
name: eo-fill

x-eo-fill: &eo-fill
  image: eo-fill:local
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  user: ${PROJECT_OWNER:?the uid and gid that own the project, as in env.example}
  init: true
  restart: unless-stopped

x-project: &project
  type: bind
  source: ${PROJECT_FOLDER:?the folder that holds project.toml}
  target: /project

x-prefect-client: &prefect-client
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?a password for the Prefect server}
  EO_FILL_PROJECT: /project/project.toml
  EO_FILL_SCHEDULER: tcp://dask-scheduler:8786
  EARTHDATA_USERNAME: ${EARTHDATA_USERNAME:-}
  EARTHDATA_PASSWORD: ${EARTHDATA_PASSWORD:-}

x-dask-worker: &dask-worker
  <<: *eo-fill
  # Under Dask's own setting, every tensor costs fresh page faults.
  environment:
    MALLOC_TRIM_THRESHOLD_: "1073741824"
    MALLOC_MMAP_MAX_: "0"
    MALLOC_ARENA_MAX: "1"
    GLIBC_TUNABLES: glibc.malloc.hugetlb=1
  volumes:
    - *project
  depends_on:
    - dask-scheduler

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?a password for the database}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      retries: 30

  prefect:
    <<: *eo-fill
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD}
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/prefect-ui
    ports:
      - 127.0.0.1:4200:4200
    depends_on:
      postgres:
        condition: service_healthy
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()
      interval: 10s
      retries: 30

  flow-worker:
    <<: *eo-fill
    command:
      - sh
      - -ec
      - |
        prefect work-pool create eo-fill --type process --overwrite
        prefect --no-prompt deploy --prefect-file /deploy/prefect.yaml --all
        exec prefect worker start --pool eo-fill --limit 1
    environment: *prefect-client
    volumes:
      - *project
    depends_on:
      prefect:
        condition: service_healthy
      dask-scheduler:
        condition: service_started

  dask-scheduler:
    <<: *eo-fill
    command: [dask, scheduler, --port, "8786", --no-dashboard]

  # Most of the work is on the CPU.
  dask-workers-cpu:
    <<: *dask-worker
    command:
      - dask
      - worker
      - tcp://dask-scheduler:8786
      - --nworkers=${CPU_WORKERS:-4}
      - --nthreads=1
      - --memory-limit=0
      - --no-dashboard

  # One service for each GPU: copy this one and change the device id. Without a GPU, delete it.
  dask-worker-0:
    <<: *dask-worker
    command:
      - dask
      - worker
      - tcp://dask-scheduler:8786
      - --nthreads=1
      - --memory-limit=0
      - --resources=GPU=1
      - --no-dashboard
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["0"]
              capabilities: [gpu]

  catalog:
    image: nginxinc/nginx-unprivileged:1.27-alpine
    user: ${PROJECT_OWNER}
    restart: unless-stopped
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - ./catalog.nginx.conf:/etc/nginx/conf.d/default.conf:ro
      # The product alone: the project file may hold credentials.
      - type: bind
        source: ${PROJECT_FOLDER}/product
        target: /product
        read_only: true
        bind:
          create_host_path: false

volumes:
  postgres:
