package server

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/yamlfile"
)

// This file keeps the private keys in Traefik's files out of the state folder, which on Nomad others may be able to read.

// hasPrivateKey reports whether some text is a key as PEM, or that in base64.
func hasPrivateKey(text string) bool {
	const marker = "PRIVATE KEY-----"
	decoded, _ := base64.StdEncoding.DecodeString(strings.TrimSpace(text)) // Other text gives what precedes its first fault.
	return strings.Contains(text, marker) || strings.Contains(string(decoded), marker)
}

// keyName returns the name that stands for a private key which a file holds in place of a path.
func keyName(pem string) string { return fmt.Sprintf("inline-key-%.8x", sha256.Sum256([]byte(pem))) }

// withoutPrivateKeys returns a copy of some files that only names their keys.
func withoutPrivateKeys(files fleet.TraefikFiles) fleet.TraefikFiles {
	var strip func(*yamlfile.Tree) *yamlfile.Tree
	strip = func(tree *yamlfile.Tree) *yamlfile.Tree {
		if tree == nil {
			return nil
		}
		stripped := *tree
		if hasPrivateKey(tree.Value) {
			stripped.Value = keyName(tree.Value)
		}
		stripped.Children = lists.Map(tree.Children, strip)
		return &stripped
	}
	bare := fleet.TraefikFiles{Named: map[string]fleet.File{}}
	for _, document := range files.Documents {
		bare.Documents = append(bare.Documents, fleet.TraefikDocument{Path: document.Path, Root: strip(document.Root)})
	}
	for name, file := range files.Named {
		if !hasPrivateKey(file.Content) {
			bare.Named[name] = file
		}
	}
	return bare
}

func eachWithoutPrivateKeys(byFleet map[string]fleet.TraefikFiles) map[string]fleet.TraefikFiles {
	bare := map[string]fleet.TraefikFiles{}
	for name, files := range byFleet {
		bare[name] = withoutPrivateKeys(files)
	}
	return bare
}

// withLiveContent returns the frozen documents, with the present content of each file and key that the live ones still name.
func withLiveContent(frozen, live fleet.TraefikFiles) fleet.TraefikFiles {
	named := map[string]fleet.File{}
	for _, files := range []fleet.TraefikFiles{frozen, live} {
		for name, file := range files.Named {
			named[name] = file
			if hasPrivateKey(name) {
				named[keyName(name)] = file
			}
		}
	}
	return fleet.TraefikFiles{Documents: frozen.Documents, Named: named}
}
