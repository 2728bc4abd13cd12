ARG BUILDER=docker.io/library/golang:1.26

FROM ${BUILDER} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -o /out/muster \
    -ldflags "-s -w -X github.com/muster/muster/cmd/muster/internal/cli.release=${VERSION}" \
    ./cmd/muster
# An empty folder, since the final image has no program to make one.
WORKDIR /out/state

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /LICENSE
COPY --from=build /out/muster /muster
COPY --from=build --chown=65532:65532 /out/state /var/lib/muster
ENV XDG_STATE_HOME=/var/lib
# A number, so that a scheduler can tell that it is not root without a passwd file.
USER 65532:65532
EXPOSE 18000 18001
ENTRYPOINT ["/muster"]
CMD ["--help"]
