services:
  quantd:
    build: .
    image: quantd
    ports:
      - "127.0.0.1:7420:7420" # "7420:7420" opens it to other machines
    volumes:
      - data:/var/lib/quantd
    tmpfs:
      - /tmp
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 30s # above shutdown-timeout

volumes:
  data:
