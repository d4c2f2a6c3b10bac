FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin kindred

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tzdata && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 kindred && install -d -o kindred /data
COPY --from=build /source/target/release/kindred /usr/local/bin/
USER 10001
ENV KINDRED_DATA=/data KINDRED_LISTEN=0.0.0.0:50051 KINDRED_LOG_FORMAT=json
VOLUME /data
EXPOSE 50051
ENTRYPOINT ["kindred"]
CMD ["serve"]
