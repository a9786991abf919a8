# The app before the move. wiki.yaml is the same app for podherd; docs/guides/migrate.md moves it.
services:
  wiki:
    image: busybox:1
    command: [sh, -c, 'trap exit TERM; httpd -f -p $$PORT -h /pages & wait']
    environment:
      PORT: "8080"
    ports: ["8081:8080"]
    volumes: ["pages:/pages"]
    healthcheck:
      test: [CMD, nc, -z, localhost, "8080"]
      interval: 2s
    mem_limit: 64m
    restart: unless-stopped
volumes:
  pages:
