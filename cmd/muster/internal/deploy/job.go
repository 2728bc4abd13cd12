package deploy

import (
	"context"
	"errors"
	"fmt"

	"github.com/muster/muster/catalog/nomad"
	"github.com/muster/muster/cmd/muster/internal/deploy/jobvars"
	"github.com/muster/muster/internal/model/preview"
)

// Job is a Nomad job from a file.
type Job struct {
	// Name is what messages call the file.
	Name string
	// JSON has the form of Nomad's API.
	JSON []byte
}

// ReadJob reads a job from a file, or from standard input for "-". It contacts Nomad only to have HCL parsed.
func ReadJob(ctx context.Context, server nomad.Options, path string, variables *jobvars.Set) (Job, error) {
	f, err := readFile(path)
	job := Job{Name: f.name, JSON: []byte(f.text)}
	switch {
	case errors.Is(err, errUnknownFormat) || err == nil && f.format != nomadJob:
		err = errors.New("it is not a Nomad job")
	case err != nil:
	case f.isJSON:
		err = variables.Unused()
	default:
		job.JSON, err = parseHCL(ctx, server, f.text, variables)
	}
	if err != nil {
		return Job{}, fmt.Errorf("%s: %w", f.name, err)
	}
	return job, nil
}

func parseHCL(ctx context.Context, server nomad.Options, hcl string, variables *jobvars.Set) ([]byte, error) {
	definitions, err := variables.For(hcl)
	if err != nil {
		return nil, err
	}
	if err := variables.Unused(); err != nil {
		return nil, err
	}
	if readsLocalFiles(hcl) {
		return parseLocally(ctx, hcl, definitions)
	}
	source, err := nomad.New(server)
	if err != nil {
		return nil, err
	}
	return preview.NomadJSON(ctx, source, hcl, definitions)
}
