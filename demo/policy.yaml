version: 1
secrets:
  SHOP_TOKEN: {env: SHOP_TOKEN}
  $model_key: {env: $model_key}
services:
  shop:
    hosts: [api.shop.test]
    allow: ["GET /v1/**"]
    secrets: [SHOP_TOKEN]
    connect_to: 127.0.0.1:$shop_port
    ca_file: demo-ca.pem
  model:
    hosts: [$model_host]
    allow: ["model $model_path"]
    secrets: [$model_key]
    scan: redact
$model_route
