# Two gates that act as one. docs/containers.md explains this file.
# Put the secrets in secrets.env, as NAME='value', and then:
#   docker compose run --rm agent exitgate-agent "your task"
name: exitgate-fleet

x-locked: &locked
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-gate-image: &gate-image
  <<: *locked
  image: exitgate
  pull_policy: never

x-gate: &gate
  <<: *gate-image
  env_file: secrets.env
  # Variables and not flags, so that `docker compose exec gate-1 exitgate ...` finds the store too.
  environment:
    EXITGATE_POLICY: /etc/exitgate/policy.yaml
    EXITGATE_STORE: redis://store
    EXITGATE_STORE_PASSWORD_FILE: /run/store/password
    EXITGATE_CONTROL_TOKEN_FILE: /run/control/token
  networks: [default, store]
  restart: unless-stopped
  stop_grace_period: 30s
  tmpfs: ["/tmp:mode=1777"]
  depends_on:
    store: {condition: service_healthy}
  volumes:
    - ./policy:/etc/exitgate:ro
    - state:/var/lib/exitgate
    - replicas:/run/replicas
    - password:/run/store:ro
    - control:/run/control:ro

services:
  # Makes the store's password and the control token, once, and gives the volumes to the gate's user.
  setup:
    <<: *gate-image
    user: "0"
    cap_add: [CHOWN]
    network_mode: none
    healthcheck: {disable: true}
    entrypoint: [sh, -ec]
    command:
      - |
        cd /volumes
        umask 077
        random() { python3 -c 'import secrets; print(secrets.token_hex(32))'; }
        [ -s password/password ] || random > password/password
        [ -s password/redis.conf ] || echo "requirepass $$(cat password/password)" > password/redis.conf
        [ -s control/token ] || random > control/token
        chown 65532:65532 * password/* control/token
    volumes:
      - password:/volumes/password
      - control:/volumes/control
      - replicas:/volumes/replicas
      - socket:/volumes/socket
      - store:/volumes/store

  store:
    <<: *locked
    image: redis:7
    user: "65532:65532"
    # Each write is on disk before it is answered, and nothing is evicted, so no revocation is lost.
    command: >-
      redis-server /run/store/redis.conf --dir /store
      --appendonly yes --appendfsync always --maxmemory 256mb --maxmemory-policy noeviction
    networks: [store]
    restart: unless-stopped
    healthcheck:
      test: REDISCLI_AUTH=$$(cat /run/store/password) redis-cli ping | grep -q PONG
      interval: 2s
      start_period: 30s
    depends_on:
      setup: {condition: service_completed_successfully}
    volumes:
      - password:/run/store:ro
      - store:/store

  # Both listeners are Unix sockets, so no address leads to them, whatever the policy allows.
  gate-1:
    <<: *gate
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: gate}
    command: [serve, --listen, "unix:/run/replicas/1.sock", --control, "unix:/run/replicas/1-control.sock"]

  gate-2:
    <<: *gate
    command: [serve, --listen, "unix:/run/replicas/2.sock", --control, "unix:/run/replicas/2-control.sock"]

  balancer:
    <<: *locked
    image: nginx:stable
    user: "65532:65532"
    # nginx does not replace a socket that it left behind.
    entrypoint: [sh, -ec, "rm -f /run/exitgate/gate.sock /run/control/control.sock; exec nginx -e stderr -c /etc/balancer.conf"]
    network_mode: none
    restart: unless-stopped
    tmpfs: ["/tmp:mode=1777"]
    healthcheck: {test: "test -S /run/exitgate/gate.sock", interval: 2s}
    depends_on:
      gate-1: {condition: service_healthy}
      gate-2: {condition: service_healthy}
    volumes:
      - ./balancer.conf:/etc/balancer.conf:ro
      - replicas:/run/replicas:ro
      - socket:/run/exitgate
      - control:/run/control

  # Writes the CA's certificate and the placeholders for the agent.
  settings:
    <<: *gate-image
    command: [env, -p, /etc/exitgate/policy.yaml, --into, /exitgate, --proxy, "127.77.0.1:61977"]
    network_mode: none
    healthcheck: {disable: true}
    depends_on:
      gate-1: {condition: service_healthy}
    volumes:
      - ./policy:/etc/exitgate:ro
      - state:/var/lib/exitgate
      - public:/exitgate

  # Owns the agent's network, which is loopback alone.
  relay:
    <<: *gate-image
    command: [relay, --gate, /run/exitgate/gate.sock]
    network_mode: none
    dns: 127.77.0.1
    sysctls:
      net.ipv4.ip_unprivileged_port_start: 0
    healthcheck:
      test: [CMD, python3, -I, -S, -c, "import socket; socket.create_connection(('127.77.0.1', 61977))"]
    depends_on:
      balancer: {condition: service_healthy}
    volumes:
      - socket:/run/exitgate:ro

  agent:
    <<: *locked
    image: exitgate-agent
    pull_policy: never
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: agent}
    network_mode: service:relay
    # Or Compose would fill these in from Docker's own settings, passwords included.
    environment:
      [ALL_PROXY=, FTP_PROXY=, HTTP_PROXY=, HTTPS_PROXY=, all_proxy=, ftp_proxy=, http_proxy=, https_proxy=]
    stdin_open: true
    tty: true
    tmpfs: ["/tmp:exec,mode=1777"]
    depends_on:
      settings: {condition: service_completed_successfully}
      relay: {condition: service_healthy}
    volumes:
      - public:/exitgate:ro
      - work:/work

networks:
  store: {internal: true}

volumes:
  state:
  store:
  password:
  control:
  replicas:
  socket:
  public:
  work:
