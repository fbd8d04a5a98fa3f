# Three replicas on PostgreSQL, behind HAProxy. docs/scaling.md shows how to start them.
name: quantd-replicas

services:
  balancer:
    image: haproxy:2.8-alpine
    ports:
      - "127.0.0.1:7420:7420" # "7420:7420" opens it to other machines
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

  quantd:
    build: ..
    image: quantd
    deploy:
      replicas: 3
    environment:
      QUANTD_DATABASE: postgresql://quantd@database/quantd
      PGPASSWORD: &password ${DATABASE_PASSWORD:?choose one, and keep it in deploy/.env}
    volumes:
      - data:/var/lib/quantd # for the tokens, which the first to start makes for all
    tmpfs:
      - /tmp
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 30s # above shutdown-timeout
    depends_on:
      database:
        condition: service_healthy

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: quantd
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, quantd] # TCP is closed while it sets itself up
      interval: 2s
      start_period: 60s
    restart: unless-stopped

volumes:
  data:
  database:
