// Package traefikimport turns Traefik's static configuration into a configuration of Muster with one fleet.
//
// Each of Traefik's options ends in one of two ways. If [static.Config] has a field for it, one of this package's files writes
// the keys that match. Otherwise the table in others.go says what becomes of it, and it is listed in the [Report]. Read
// import.go first.
package traefikimport

import (
	"fmt"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/server"
	"github.com/muster/muster/cmd/muster/internal/traefikimport/static"
	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/yamlfile"
)

// Options say what to import, and where to.
type Options struct {
	// File is the path of Traefik's configuration.
	File string
	// Output is the path that the result is meant for, or "" if it is to be printed. A printed one can have no files beside it.
	Output string
	// Gateway is the fleet's name.
	Gateway string
}

// Result is a configuration that Muster's loader accepts. Only its Files hold secrets.
type Result struct {
	Document []byte
	// Files are those that the document names for what Traefik's configuration had inline, such as a token.
	Files  []File
	Report Report
	output string
}

// importer is the state of one import.
type importer struct {
	*static.File
	*paths
	report *Report
	// root is the whole document, and fleet its one gateway.
	root, fleet section
	// closed has, by entry point, the options that may be access rules and are not carried over.
	closed map[string][]string
	// listeners are the entry points, once their addresses have been read.
	listeners []entryPoint
}

// Import reads Traefik's configuration and converts it. It writes nothing, and asks no catalog.
func Import(o Options) (*Result, error) {
	data, err := filesize.Document.ReadFile(o.File)
	if err != nil {
		return nil, err
	}
	file, err := static.Read(o.File, data)
	if err != nil {
		return nil, err
	}
	im := &importer{File: file, report: &Report{}, root: newSection(), fleet: newSection(), closed: map[string][]string{}}
	if im.paths, err = newPaths(o, file, im.report); err != nil {
		return nil, err
	}
	if err := im.convert(o.Gateway); err != nil {
		return nil, fmt.Errorf("%s: %w", o.File, err)
	}
	document, err := im.root.encode(im.heading(o))
	if err != nil {
		return nil, err
	}
	if err := load(document); err != nil {
		return nil, fmt.Errorf("%s: Muster cannot take one of its values: %w", o.File, err)
	}
	return &Result{Document: document, Files: im.files, Report: *im.report, output: o.Output}, nil
}

func (im *importer) convert(gateway string) error {
	im.fleet.text("name", gateway, "")
	im.fleet.flag("default", true, "")
	im.fleet.list("dialects", []string{"traefik"}, "")
	// These two may close listeners, so they come before those.
	im.reportOthers()
	im.addProviders()
	if err := im.addListeners(); err != nil {
		return err
	}
	im.reportInternals()
	im.addTransports()
	im.addResolvers()
	im.addLogs()
	im.addTracing()
	im.root.add("gateways", im.fleet, "")
	return nil
}

func (im *importer) heading(o Options) string {
	text := fmt.Sprintf("Imported from %s. The comments name the options of Traefik that each key stands for.\n", printable(o.File))
	if report := im.report.String(); report != "" {
		text += "\n" + report
	}
	return text
}

// load checks a document as a server would, short of opening the files that it names.
func load(document []byte) error {
	c := config.Default()
	if err := yamlfile.Decode("the result", document, c); err != nil {
		return err
	}
	return server.Check(c)
}
