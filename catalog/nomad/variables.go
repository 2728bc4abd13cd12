package nomad

import (
	"cmp"
	"fmt"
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
		value := s.lookUp(reference[2 : len(reference)-1])
		complete = complete && value != ""
		return cmp.Or(value, reference)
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

// fixedVariables are those whose names do not depend on the job or the node.
var fixedVariables = map[string]func(interpolator) string{
	"NOMAD_ALLOC_ID":       func(s interpolator) string { return s.allocation.ID },
	"NOMAD_SHORT_ALLOC_ID": func(s interpolator) string { return fmt.Sprintf("%.8s", s.allocation.ID) },
	"NOMAD_ALLOC_NAME":     func(s interpolator) string { return s.allocation.Name },
	"NOMAD_ALLOC_INDEX":    func(s interpolator) string { return indexIn(s.allocation.Name) },
	"NOMAD_NAMESPACE":      func(s interpolator) string { return s.allocation.Namespace },
	"NOMAD_JOB_ID":         func(s interpolator) string { return s.allocation.JobID },
	"NOMAD_GROUP_NAME":     func(s interpolator) string { return s.allocation.TaskGroup },
	"NOMAD_TASK_NAME":      func(s interpolator) string { return s.service.task },
	"NOMAD_DC":             func(s interpolator) string { return s.node.Datacenter },
	"node.datacenter":      func(s interpolator) string { return s.node.Datacenter },
	"node.unique.id":       func(s interpolator) string { return s.allocation.NodeID },
	"node.unique.name":     func(s interpolator) string { return s.allocation.NodeName },
	"node.class":           func(s interpolator) string { return s.node.NodeClass },
	"node.pool":            func(s interpolator) string { return s.node.NodePool },
}

// lookUp returns the value of a variable, and is empty if that is not known.
func (s interpolator) lookUp(name string) string {
	s.node = cmp.Or(s.node, &wireNode{})
	if value := fixedVariables[name]; value != nil {
		return value(s)
	}
	if key, ok := strings.CutPrefix(name, "meta."); ok {
		return s.node.Meta[key]
	}
	if key, ok := strings.CutPrefix(name, "attr."); ok {
		return s.node.Attributes[key]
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

// indexIn returns the N of an allocation's name, which is JOB.GROUP[N].
func indexIn(name string) string {
	return strings.TrimSuffix(name[strings.LastIndexByte(name, '[')+1:], "]")
}
