# A gateway, workers and PostgreSQL on one host. See README.md.
name: spkstream

x-spkstream: &spkstream
  image: spkstream:0.1.0
  pull_policy: never
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits: {core: 0, nofile: 65536}
  tmpfs: [/tmp]
  volumes: ["keys:/keys:ro", "state:/var/lib/spkstream"]
  networks: [inside]
  environment:
    SPKSTREAM_STORE: postgresql://spkstream@postgres/spkstream
    SPKSTREAM_STORE_KEY: /keys/store.key
    SPKSTREAM_BUS_KEYS: /keys
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}

x-server: &server
  <<: *spkstream
  restart: unless-stopped
  stop_grace_period: 60s
  depends_on:
    postgres: {condition: service_healthy}

services:
  keys:
    <<: *spkstream
    profiles: [setup]
    entrypoint: [spkstream, keys, /keys]
    volumes: ["keys:/keys"]

  gateway:
    <<: *server
    command:
      - gateway
      - --config=/keys/spkstream.toml
      - --http=0.0.0.0:8570
      - --bus=tcp://0.0.0.0:8571
      - --audiosocket=0.0.0.0:8572
      - --worker-bus=tcp://0.0.0.0:8575
      # Docker's own networks. Add your phone system's, if you publish the ports beyond loopback.
      - --allow=127.0.0.1
      - --allow=172.16.0.0/12
      - --allow=192.168.0.0/16
    networks: [inside, outside]
    ports: ["127.0.0.1:8570-8572:8570-8572"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import ssl, urllib.request as web;
          web.urlopen("https://127.0.0.1:8570/readyz", context=ssl.create_default_context(cafile="/keys/tls.crt"))
      interval: 10s
      start_period: 5m

  worker:
    <<: *server
    command: [worker, --config=/keys/spkstream.toml, --gateway=gateway:8575, --workers=1, --http=127.0.0.1:8576]
    deploy: {replicas: 2}
    healthcheck:
      test: [CMD, python, -c, 'import urllib.request as web; web.urlopen("http://127.0.0.1:8576/readyz")']
      interval: 10s
      start_period: 5m

  postgres:
    image: postgres:17
    restart: unless-stopped
    security_opt: ["no-new-privileges:true"]
    environment:
      POSTGRES_USER: spkstream
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [inside]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=spkstream]
      interval: 5s

networks:
  inside: {internal: true}
  outside: {}

volumes:
  keys: {}
  state: {}
  database: {}
