# The agent shares Outseal's network, so the doors are on its localhost. It has
# neither Outseal's volume nor its settings. Those hold the password, so they
# stay out of the checkout, which is the build's context.
#
#   sudo outseal init --dir /etc/outseal && sudo chown -R 10707 /etc/outseal
#   AGENT_IMAGE=my-agent docker compose up -d
#   docker compose exec outseal outseal holds
services:
  outseal:
    build:
      context: ..
      dockerfile: configs/Dockerfile
    command: [serve, --config, /etc/outseal/outseal.yaml]
    volumes:
      - /etc/outseal:/etc/outseal:ro
      - ledger:/var/lib/outseal
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 45s
    restart: unless-stopped

  agent:
    image: ${AGENT_IMAGE:?name the image of your agent}
    network_mode: service:outseal
    environment:
      SMTP_HOST: localhost
      SMTP_PORT: "2525"
      IMAP_HOST: localhost
      IMAP_PORT: "1143"
      MAIL_PASSWORD: unused
    cap_drop: [ALL]
    restart: unless-stopped

volumes:
  ledger:
