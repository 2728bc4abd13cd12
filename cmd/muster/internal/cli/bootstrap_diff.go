package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/envoyconf/nodeid"
	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/yamlfile"
)

// diffBootstrap is bootstrap --diff: it lists how the bootstrap in a file differs from one that would be written now.
func diffBootstrap(command *cobra.Command, c *config.Config, path string) error {
	node, err := readNode(path)
	if err != nil {
		return fmt.Errorf("--diff: %w", err)
	}
	record, err := bootstrap.ReadRecord(nodeid.LaunchRecord(node))
	if err != nil {
		return fmt.Errorf("--diff: %s: %w", path, err)
	}
	written, given := nodeid.Identity(node), c.Proxy.Identity()
	if cmp.Or(given.ID, given.SidecarFor, given.Gateway) == "" {
		c.Proxy = config.Proxy(written)
	}
	c.Proxy.Node = cmp.Or(given.Node, written.Node)
	options, err := proxyOptions(command.Context(), c, readSources)
	if err != nil {
		return err
	}
	changes, err := record.Diff(options)
	if err != nil {
		return err
	}
	_, err = io.WriteString(command.OutOrStdout(), cmp.Or(describeChanges(changes, ""), "No changes.\n"))
	if err == nil && len(changes) > 0 {
		err = fmt.Errorf("a restart would make %s", plural(len(changes), "change"))
	}
	return err
}

// readNode decodes only the node of a bootstrap, whose other parts may name any extension.
func readNode(path string) (*corev3.Node, error) {
	data, err := filesize.Document.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var asJSON yamlfile.JSON
	if err := yamlfile.Decode(path, data, &asJSON); err != nil {
		return nil, err
	}
	var document struct {
		Node json.RawMessage `json:"node"`
	}
	node, lenient := &corev3.Node{}, protojson.UnmarshalOptions{DiscardUnknown: true}
	_ = json.Unmarshal([]byte(asJSON), &document) // Any JSON object fits.
	if err := lenient.Unmarshal(document.Node, node); err != nil {
		return nil, errors.New(path + " is not an Envoy bootstrap with a node")
	}
	return node, nil
}
