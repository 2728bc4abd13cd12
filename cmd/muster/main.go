// Muster is an Envoy xDS management server for fleets that run outside Kubernetes.
package main

import (
	"os"

	"github.com/muster/muster/cmd/muster/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:]))
}
