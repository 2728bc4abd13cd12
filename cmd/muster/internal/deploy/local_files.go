package deploy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// fileFunctions are those of a job's HCL that Nomad's server refuses, and only its command has.
var fileFunctions = []string{"abspath", "basename", "dirname", "file", "filebase64", "fileexists", "fileset", "pathexpand"}

// readsLocalFiles reports whether a job in HCL calls one of the fileFunctions. It looks at tokens, since Nomad's dialect
// allows a little more than the parser here.
func readsLocalFiles(job string) bool {
	tokens, _ := hclsyntax.LexConfig([]byte(job), "job", hcl.InitialPos) // Mistakes are for Nomad to report.
	for i := 1; i < len(tokens); i++ {
		name := tokens[i-1]
		if tokens[i].Type == hclsyntax.TokenOParen && name.Type == hclsyntax.TokenIdent && slices.Contains(fileFunctions, string(name.Bytes)) {
			return true
		}
	}
	return false
}

// parseLocally has Nomad's own command turn a job in HCL, with the definitions of its variables, into JSON. That submits nothing.
func parseLocally(ctx context.Context, job, definitions string) ([]byte, error) {
	// Variables may be secrets, so they go into a private file and not into arguments.
	folder, err := os.MkdirTemp("", "muster-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	variables := filepath.Join(folder, "variables.hcl")
	if err := os.WriteFile(variables, []byte(definitions), 0o600); err != nil {
		return nil, err
	}
	command := exec.CommandContext(ctx, "nomad", "job", "run", "-output", "-no-color", "-var-file", variables, "-")
	command.Stdin = strings.NewReader(job)
	parsed, err := command.Output()
	if refusal, refused := errors.AsType[*exec.ExitError](err); refused {
		return nil, fmt.Errorf("nomad cannot parse it: %.2000s", bytes.TrimSpace(refusal.Stderr))
	}
	if err != nil {
		return nil, fmt.Errorf("it reads local files, so Nomad's own command has to parse it: %w", err)
	}
	return parsed, nil
}
