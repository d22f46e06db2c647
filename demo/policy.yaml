version: 1

secrets:
  SHOP_TOKEN:
    env: SHOP_TOKEN
  $model_key:
    env: $model_key

services:
  shop:
    hosts: [api.shop.test]
    allow: ["GET /v1/**"]
    secrets: [SHOP_TOKEN]
    # The demo's API is on this machine, with a CA of its own.
    connect_to: 127.0.0.1:$shop_port
    ca_file: demo-ca.pem
  model:
    hosts: [$model_host]
    allow: ["model $model_path"]
    secrets: [$model_key]
$model_route
