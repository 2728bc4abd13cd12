package nomad

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

var variable = regexp.MustCompile(`\$\{[A-Za-z0-9_.-]+\}`)

// interpolator fills in a service block's variables, as Nomad's client does when it registers the service.
// It knows the common ones, and not those of a task's own environment.
type interpolator struct {
	allocation *allocation
	service    *declaredService
	node       *wireNode
}

// fill fills in the variables of a text, and reports whether all were known. The others stay as they are.
func (s interpolator) fill(text string) (filled string, complete bool) {
	complete = true
	filled = variable.ReplaceAllStringFunc(text, func(reference string) string {
		value, known := s.lookUp(reference[2 : len(reference)-1])
		complete = complete && known
		if !known {
			return reference
		}
		return value
	})
	return filled, complete
}

func (s interpolator) fillAll(texts []string) (filled []string, complete bool) {
	complete = true
	for _, text := range texts {
		text, known := s.fill(text)
		filled, complete = append(filled, text), complete && known
	}
	return filled, complete
}

func (s interpolator) lookUp(name string) (value string, known bool) {
	a, node := s.allocation, cmp.Or(s.node, &wireNode{})
	switch name {
	case "NOMAD_ALLOC_ID":
		value = a.ID
	case "NOMAD_SHORT_ALLOC_ID":
		value = shortID(a.ID)
	case "NOMAD_ALLOC_NAME":
		value = a.Name
	case "NOMAD_ALLOC_INDEX":
		value = strings.TrimSuffix(a.Name[strings.LastIndexByte(a.Name, '[')+1:], "]")
	case "NOMAD_NAMESPACE":
		value = a.Namespace
	case "NOMAD_JOB_ID":
		value = a.JobID
	case "NOMAD_GROUP_NAME":
		value = a.TaskGroup
	case "NOMAD_TASK_NAME":
		value = s.service.task
	case "NOMAD_DC", "node.datacenter":
		value = node.Datacenter
	case "node.unique.id":
		value = a.NodeID
	case "node.unique.name":
		value = a.NodeName
	case "node.class":
		value = node.NodeClass
	case "node.pool":
		value = node.NodePool
	default:
		value = s.lookUpByPrefix(name, node)
	}
	return value, value != ""
}

func (s interpolator) lookUpByPrefix(name string, node *wireNode) string {
	if key, ok := strings.CutPrefix(name, "meta."); ok {
		return node.Meta[key]
	}
	if key, ok := strings.CutPrefix(name, "attr."); ok {
		return node.Attributes[key]
	}
	for label, port := range s.allocation.ports {
		label = strings.ReplaceAll(label, "-", "_")
		switch name {
		case "NOMAD_HOST_PORT_" + label:
			return strconv.Itoa(int(port.Host.Port))
		case "NOMAD_PORT_" + label, "NOMAD_ALLOC_PORT_" + label:
			return strconv.Itoa(int(cmp.Or(port.DriverPort, port.Host.Port)))
		}
	}
	return cmp.Or(s.service.meta[name], s.allocation.group.variables[name])
}

func shortID(id string) string { return id[:min(8, len(id))] }
