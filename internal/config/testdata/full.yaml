name: shop
source:
  uri: mongodb://db:27017/?replicaSet=rs0
  enable_images: true
  tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client.key}
partitions: 2
snapshot:
  parallelism: 8
  rate: 20000
  read_preference: secondaryPreferred
state:
  uri: mongodb://state:27017
  database: sync
  lease: 5s
  tls: {ca_file: /etc/ca.pem}
http:
  listen: 127.0.0.1:9480
  max_lag: 90s
log: {level: debug, format: json}
verify: {every: 7d, rate: 500, repair: true}
sinks:
  elasticsearch:
    url: [https://es1:9200, https://es2:9200/search]
    aws: {region: eu-west-1}
    tls: {ca_file: ca.pem}
  redis:
    url: redis://cache:26379/1
    sentinel: main
    password: s3cret-word
    tls: {ca_file: ca.pem}
  kafka:
    brokers: [kafka1:9093, kafka2]
    sasl: {mechanism: scram-sha-512, username: sync, password: an0ther-word}
    tls: {ca_file: ca.pem}
embedders:
  small: {url: "https://models/v1/embeddings/", model: mini, api_key: sk-0123456789, dimensions: 8, tls: {ca_file: ca.pem}}
mappings:
  - collection: shop.products
    name: products
    filter: {status: active, price: {$gt: 9.5}, listed: true}
    include: [name, price, brand]
    rename: {name: title}
    pipeline:
      - $lookup: {from: brands, localField: brand_id, foreignField: _id, as: brand}
    on_drop: keep
    elasticsearch:
      index: products
      id: "{{sku}}"
      routing: "{{tenant}}"
      settings: {number_of_shards: 2}
      mappings: {dynamic: false}
      max_indexes: 10
      ingest_pipeline: embed
      verify_ignore: [vector]
    redis:
      key: "product:{{_id}}"
      type: hash
      ttl: 1h
  - collection: [shop.users, shop.admins]
    unique_ids: true
    exclude: [password]
    embed: {using: small, from: bio, to: passages, chunk: {size: 100, overlap: 10}}
    redis:
      key: "user:{{_id}}"
      mode: invalidate
events:
  - name: orders
    collection: shop.orders
    operations: [insert, delete]
    exclude: [card]
    format: debezium
    start: snapshot
    kafka: {topic: "shop.{{$collection}}", key: "{{customer}}"}
    redis: {stream: orders, max_len: 1000}
