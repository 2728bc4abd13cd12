# grpc api:80: listeners routes
# A gRPC client gets an API listener of the name that it dialled.
services:
  - name: api
