# The monthly run as a deployment on a work pool. With eo-fill installed where the worker runs:
#
#   export EO_FILL_PROJECT=/data/neo/project.toml
#   prefect work-pool create eo-fill --type process
#   prefect --no-prompt deploy --prefect-file deploy/prefect.yaml --all
#   prefect worker start --pool eo-fill
#
# `eo-fill serve` does the same in one command, without a pool.
name: eo-fill

# The flow comes from the installed package, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /

deployments:
  - name: monthly
    description: Ingests whatever is missing, fills it and publishes it.
    entrypoint: eo_fill_flows.flows.run
    parameters:
      project_file: "{{ $EO_FILL_PROJECT }}"
      scheduled: true
    schedules:
      - cron: "0 6 10 * *"
        timezone: UTC
    # After an outage every late run starts at once, and the first does the work of all.
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool:
      name: eo-fill
      job_variables:
        env:
          DO_NOT_TRACK: "1"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
          PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"
