# From the repository's root: docker build --file deploy/docker/Dockerfile --tag quern .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
# Streaming jobs run in this image, so add whatever else your scripts need.
RUN apt-get update && apt-get install --yes --no-install-recommends python3 tini && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/dfs /usr/local/bin/dfs
ENV DFS_HOME=/var/lib/quern/home
VOLUME /var/lib/quern
EXPOSE 7400-7404
ENTRYPOINT ["tini", "--"]
CMD ["dfs", "serve"]
