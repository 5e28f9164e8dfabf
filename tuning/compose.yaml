# From this directory:
#   echo "requirepass $(openssl rand -hex 24)" > secret.conf && docker compose up -d

services:
  slotwise:
    build:
      context: ..
      dockerfile: tuning/Containerfile
    image: slotwise
    # With no capabilities the image cannot choose its user. A volume from the Redis image needs 999.
    user: "65532:65532"
    command: [/run/secrets/secret.conf, --appendonly, "yes", --maxmemory, 3gb, --metrics-port, "9121"]
    # A file keeps the password out of `ps` and `docker inspect`. User 65532 must be able to read it.
    secrets: [secret.conf]
    # There is one shard for each CPU here. A quota (`cpus:`) would throttle them instead.
    cpuset: "0-1"
    # Above maxmemory, which leaves out replication's and the append-only file's buffers.
    mem_limit: 4g
    # No swap: a page that must be read back stalls its whole shard.
    memswap_limit: 4g
    ports:
      - 127.0.0.1:6379:6379
      - 127.0.0.1:9121:9121
    volumes: [data:/data]
    security_opt:
      # The default profile refuses io_uring.
      - seccomp=./seccomp.json
      - no-new-privileges=true
    cap_drop: [ALL]
    read_only: true
    ulimits:
      # One for each of maxclients, and some for the server.
      nofile: 65536
      # Some kernels count each shard's ring, for 128 KiB at most.
      memlock: 67108864
    # The last snapshot must be written before SIGKILL, which by default follows in 10 seconds.
    stop_grace_period: 5m
    restart: unless-stopped

secrets:
  secret.conf:
    file: ./secret.conf

volumes:
  data:
