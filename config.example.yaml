# yaml-language-server: $schema=config.schema.json
#
# Copy this file to driftless.yaml and run `driftless check`. docs/config.md explains every key.
# A value can come from the environment, as ${NAME} or ${NAME:-default}, or from a file, as ${file:PATH}.

# Tells this deployment apart from others that share the servers.
name: shop

source:
  # A replica set or a sharded cluster.
  uri: ${MONGODB_URI:-mongodb://localhost:27017}
  # Lets Driftless turn on the pre- and post-images that joins and some templates need.
  enable_images: true
  # tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client.key}

snapshot:
  parallelism: 4
  # rate: 20000                  # documents per second
  # read_preference: secondaryPreferred

# Leases, checkpoints and dead letters live in MongoDB, by default on the source.
state:
  database: driftless
  lease: 10s

# Metrics, health checks and the status page.
http:
  listen: 127.0.0.1:9480
  max_lag: 60s

log:
  level: info
  format: text

# Compare the sinks with the source once a day.
# verify: {every: 1d, rate: 1000, repair: true}

sinks:
  elasticsearch:                 # or OpenSearch
    url: ${ES_URL:-http://localhost:9200}
    # api_key: ${ES_API_KEY}
  redis:                         # or Valkey
    url: ${REDIS_URL:-redis://localhost:6379/0}
    # password: ${file:/run/secrets/redis}

mappings:
  # Active products with their brand, searchable and cached.
  - name: products
    collection: shop.products
    filter: {status: active}
    pipeline:
      - $lookup: {from: brands, localField: brand_id, foreignField: _id, as: brand}
      - $unwind: {path: $brand, preserveNullAndEmptyArrays: true}
    include: [name, price, brand.name]
    rename: {name: title}
    max_shrink: 50%              # a change that loses more documents waits for `driftless publish`
    keep_previous: 1h            # reverting a change within this time needs no new copy
    elasticsearch:
      index: products            # an alias that Driftless owns
      settings: {number_of_shards: 1}
      mappings:
        properties:
          title: {type: text}
          price: {type: double}
    redis:
      key: "product:{{_id}}"
      ttl: 24h

  # One index per month. Search them all as orders-*.
  - name: orders
    collection: shop.orders
    exclude: [payment.card]
    elasticsearch:
      index: 'orders-{{created_at | date "2006-01"}}'
      on_index_deleted: forget   # a month that you delete stays deleted

  # An index for each collection of logs, also for one that appears later.
  - name: logs
    collection: logs.*
    except: [logs.tmp_*]
    elasticsearch:
      index: "logs-{{$collection}}"

# Every change, once and in order, to Kafka or a Redis stream.
events:
  - name: outbox
    collection: shop.outbox
    format: outbox               # or json, debezium, mongo-kafka
    redis: {stream: "events.{{aggregatetype}}", max_len: 1000000}
