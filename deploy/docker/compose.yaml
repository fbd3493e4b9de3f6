# A master and three nodes:   docker compose up --detach
# Then, for example:          docker compose exec master dfs status
name: quern

x-image: &image
  image: quern
  build: { context: ../.., dockerfile: deploy/docker/Dockerfile }
  restart: unless-stopped

x-node: &node
  <<: *image
  depends_on: { master: { condition: service_healthy } }
  command: [sh, -c, "DFS_JOIN_TOKEN=$$(cat /join/token) exec dfs serve --masters master:7400"]

services:
  master:
    <<: *image
    hostname: master
    environment: { DFS_ROLES: "dfs-master,mr-master,gateway" }
    command:
      - sh
      - -ec
      - |
        [ -e /var/lib/quern/keys ] || dfs init > /dev/null
        (umask 077; dfs token join --bare > /join/token)
        exec dfs serve
    healthcheck: { test: [CMD, dfs, test, -d, /], interval: 5s }
    ports: ["127.0.0.1:7404:7404"]
    volumes: ["master:/var/lib/quern", "join:/join"]
  n1: { <<: *node, hostname: n1, volumes: ["n1:/var/lib/quern", "join:/join:ro"] }
  n2: { <<: *node, hostname: n2, volumes: ["n2:/var/lib/quern", "join:/join:ro"] }
  n3: { <<: *node, hostname: n3, volumes: ["n3:/var/lib/quern", "join:/join:ro"] }

volumes: { master: {}, n1: {}, n2: {}, n3: {}, join: {} }
