package file

import (
	"errors"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/yamlfile"
)

// document is one catalog file. The types below are its parts, with the keys that the manual documents.
type document struct {
	yamlfile.Position
	Nodes    []node    `yaml:"nodes"`
	Services []service `yaml:"services"`
}

type node struct {
	yamlfile.Position
	Name       string            `yaml:"name"`
	Address    string            `yaml:"address"`
	Datacenter string            `yaml:"datacenter"`
	Meta       map[string]string `yaml:"meta"`
}

type service struct {
	yamlfile.Position
	Name      string     `yaml:"name"`
	Namespace string     `yaml:"namespace"`
	Tags      []string   `yaml:"tags"`
	Instances []instance `yaml:"instances"`
}

type instance struct {
	yamlfile.Position
	ID      string               `yaml:"id"`
	Node    string               `yaml:"node"`
	Address string               `yaml:"address"`
	Port    uint16               `yaml:"port"`
	Driver  *driverPair          `yaml:"driver"`
	Ports   map[string]namedPort `yaml:"ports"`
	Tags    []string             `yaml:"tags"`
	Health  catalog.Health       `yaml:"health"`
}

type namedPort struct {
	Host   uint16 `yaml:"host"`
	Driver uint16 `yaml:"driver"`
}

type driverPair struct {
	yamlfile.Position
	Address string `yaml:"address"`
	Port    uint16 `yaml:"port"`
}

// parse reads and checks one file. It refuses an empty one, which is what a writer leaves between truncating and
// writing.
func parse(path string, data []byte) (*document, error) {
	const howToEmpty = `write "services: []" for a catalog with nothing in it`
	var doc document
	err := yamlfile.Decode(path, data, &doc)
	switch {
	case errors.Is(err, yamlfile.ErrEmpty):
		return nil, yamlfile.Position{File: path}.Errorf("the file is empty: %s", howToEmpty)
	case err != nil:
		return nil, err
	case doc.Services == nil && doc.Nodes == nil:
		return nil, doc.Errorf("the file lists neither services nor nodes: %s", howToEmpty)
	}
	for _, n := range doc.Nodes {
		if n.Name == "" {
			return nil, n.Errorf("the node has no name")
		}
	}
	for _, s := range doc.Services {
		if err := s.validate(); err != nil {
			return nil, err
		}
	}
	return &doc, nil
}

func (s service) validate() error {
	if s.serviceName().Name == "" {
		return s.Errorf("the service has no name")
	}
	for _, i := range s.Instances {
		if i.Driver != nil && i.Driver.Address == "" {
			return i.Driver.Errorf("the driver pair has no address")
		}
		if i.Address == "" && i.Node == "" && i.Driver == nil {
			return i.Errorf("the instance needs an address, or a node that has one")
		}
	}
	return nil
}

func (s service) serviceName() catalog.ServiceName {
	if s.Namespace != "" {
		return catalog.ServiceName{Namespace: s.Namespace, Name: s.Name}
	}
	return catalog.ParseServiceName(s.Name, catalog.DefaultNamespace)
}
