# sidecar: a gate in the agent's own pod. shared: a Deployment of gates for many agents' pods.
mode: sidecar

# The policy, and files that it names, by file name. Or name a ConfigMap of yours that has policy.yaml.
policy: |
  version: 1
policyFiles: {}
policyConfigMap: ""

imagePullSecrets: []
# On every pod of the chart's: to turn off a service mesh's injection, or to have metrics scraped.
podAnnotations: {}

gate:
  image: exitgate
  imagePullPolicy: IfNotPresent
  # A Secret of yours. Each key is a file in /run/secrets/exitgate, in the gate alone.
  secret: ""
  # More flags for `exitgate serve`, and variables.
  args: []
  env: []
  # Unless you name one, the request for CPU is 100m, or under `shared` its targetCpu.
  resources:
    requests: {memory: 128Mi}
    limits: {memory: 512Mi}

# The agent's Job. Under `shared` it is optional: any pod with shared.agentLabels is confined.
agent:
  enabled: true
  image: exitgate-agent
  imagePullPolicy: IfNotPresent
  # As in any pod, $(NAME) is replaced by that variable, and $$ by $.
  command: [exitgate-agent, --help]
  runAsUser: 1000
  env: []
  resources: {}
  # Under `shared`: its name in the policy's `clients`, and a Secret of yours with its token, as
  # EXITGATE_TOKEN, and its placeholders.
  client: ""
  envSecret: ""

shared:
  # A Secret of yours with ca.pem, ca.key, placeholder.key and seal.key, which all replicas share.
  keysSecret: exitgate-keys
  # The content of that ca.pem, for agents' pods: --set-file shared.ca=keys/ca.pem
  ca: ""
  # Serve a policy that has no `clients`. Then any pod that can reach the gate can use its secrets.
  trustNetwork: false
  # Whether the cluster's Services get IPv6 addresses.
  ipv6: false
  # A pod with all of these is confined. Helm adds yours to this one, unless you set it to null.
  # To reach the gate, the pod also needs exitgate/gate, with the name of the gate's Service.
  agentLabels:
    exitgate/confined: "true"
  minReplicas: 2
  maxReplicas: 20
  # A replica uses one core at most.
  targetCpu: 500m
