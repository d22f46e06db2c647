#!/bin/sh
# Runs inside the sandbox. $1 is the port on which the API listens outside it.

step() {
    printf '\n%s\n$ %s\n' "$1" "$2"
    sh -c "$2" 2>&1 | sed 's/^./  &/'
}

step "1. The environment holds only a placeholder." \
    'echo $SHOP_TOKEN'
step "2. The call succeeds: the gate puts the real token in." \
    'curl -sS -H "Authorization: Bearer $SHOP_TOKEN" https://api.shop.test/v1/whoami'
step "3. The API echoes the token in an error. It comes back masked." \
    'curl -sS -H "Authorization: Bearer $SHOP_TOKEN" https://api.shop.test/v1/oops'
step "4. An unlisted host is refused." \
    'curl -sS https://paste.example/upload'
step "5. So is a placeholder in the wrong place." \
    'curl -sS "https://api.shop.test/v1/orders?note=$SHOP_TOKEN"'
step "6. A direct connection has no route: there is one interface, and it does not lead to the API." \
    "tail -n +3 /proc/net/dev | cut -d: -f1; curl -sS --noproxy '*' https://127.0.0.1:$1/"
echo
