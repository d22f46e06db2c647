# docs/containers.md explains this file. Put the secrets in secrets.env, as NAME='value', and then:
#   docker compose run --rm agent exitgate-agent "your task"
name: exitgate

x-locked: &locked
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-gate-image: &gate-image
  <<: *locked
  image: exitgate
  pull_policy: never

services:
  gate:
    <<: *gate-image
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: gate}
    command: [serve, -p, /etc/exitgate/policy.yaml, --listen, "unix:/run/exitgate/gate.sock"]
    env_file: secrets.env
    restart: unless-stopped
    stop_grace_period: 30s
    # For `exitgate audit`, and for a secret's command.
    tmpfs: ["/tmp:mode=1777"]
    volumes:
      # The directory and not the file, so that a saved policy reloads.
      - ./policy:/etc/exitgate:ro
      - state:/var/lib/exitgate
      - socket:/run/exitgate

  # Writes the CA's certificate and the placeholders for the agent.
  settings:
    <<: *gate-image
    command: [env, -p, /etc/exitgate/policy.yaml, --into, /exitgate, --proxy, "127.77.0.1:61977"]
    network_mode: none
    healthcheck: {disable: true}
    depends_on:
      gate: {condition: service_healthy}
    volumes:
      - ./policy:/etc/exitgate:ro
      - state:/var/lib/exitgate
      - public:/exitgate

  # Owns the agent's network, which is loopback alone. An `internal: true` network would not do:
  # Docker's resolver answers there, and so does the host.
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
      gate: {condition: service_healthy}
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

volumes:
  state:
  socket:
  public:
  work:
