# Servers for trying and testing Driftless: no passwords, loopback only, nothing kept.
#
#   docker compose -f deploy/compose.yaml up --wait
#
# MongoDB     mongodb://127.0.0.1:27017/?replicaSet=rs0
# OpenSearch  http://127.0.0.1:9200
# Redis       redis://127.0.0.1:6379/0
name: driftless

services:
  mongodb:
    image: mongo:8.0
    # The port is the same inside and outside, since clients connect to the address that the replica set advertises.
    command: mongod --replSet rs0 --bind_ip_all --port ${MONGODB_PORT:-27017} --setParameter enableTestCommands=1
    ports: ["127.0.0.1:${MONGODB_PORT:-27017}:${MONGODB_PORT:-27017}"]
    healthcheck: # also initiates the replica set
      test:
        - CMD
        - mongosh
        - --quiet
        - --port=${MONGODB_PORT:-27017}
        - --eval
        - >-
          if (!db.hello().setName)
          rs.initiate({_id: "rs0", members: [{_id: 0, host: "127.0.0.1:${MONGODB_PORT:-27017}"}]});
          quit(db.hello().isWritablePrimary ? 0 : 1)
      interval: 5s
      retries: 30

  opensearch:
    image: opensearchproject/opensearch:3.5.0
    environment:
      discovery.type: single-node
      cluster.routing.allocation.disk.threshold_enabled: "false"
      cluster.max_shards_per_node: "20000"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      DISABLE_SECURITY_PLUGIN: "true"
      OPENSEARCH_JAVA_OPTS: -Xms1g -Xmx1g
    ports: ["127.0.0.1:${SEARCH_PORT:-9200}:9200"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9200/_cluster/health?wait_for_status=yellow"]
      interval: 5s
      retries: 60

  redis:
    image: redis:8
    command: [redis-server, --save, ""]
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s
      retries: 30
