// Package problem builds problems with a typed subject, and logs each once when it begins or ends.
//
// The prose of a problem is only for people. Code that acts on one goes by its kind and its subject.
package problem

import (
	"cmp"
	"slices"

	"github.com/muster/muster/catalog"
)

// Error returns a problem that costs traffic. A source may leave the source's name empty.
func Error(about catalog.Subject, source, cause, fix string) catalog.Problem {
	return catalog.Problem{Subject: about.String(), About: about, Source: source, Cause: cause, Fix: fix}
}

// Warning returns a problem in spite of which traffic is served.
func Warning(about catalog.Subject, source, cause, fix string) catalog.Problem {
	p := Error(about, source, cause, fix)
	p.Severity = catalog.SeverityWarning
	return p
}

// With returns p with about as its subject.
func With(about catalog.Subject, p catalog.Problem) catalog.Problem {
	p.Subject, p.About = about.String(), about
	return p
}

// Service is the subject of a problem with a whole service.
func Service(name catalog.ServiceName) catalog.Subject { return Registration(name, "", "") }

// Registration is the subject of a problem with a part of a service, or with what was registered at an origin.
func Registration(name catalog.ServiceName, part, origin string) catalog.Subject {
	return catalog.Subject{Kind: catalog.SubjectService, Name: name.String(), Part: part, Origin: origin}
}

// Proxy is the subject of a problem with one registered sidecar of a service.
func Proxy(service catalog.ServiceName, id, node string) catalog.Subject {
	if node == "" {
		return Registration(service, "proxy "+id, "")
	}
	return Registration(service, "proxy "+id+" on node "+node, "")
}

// Gateway is the subject of a problem with a fleet of gateways.
func Gateway(name string) catalog.Subject {
	return catalog.Subject{Kind: catalog.SubjectGateway, Name: name}
}

// IngressGateway is the subject of a problem with one of Consul's ingress-gateway entries.
func IngressGateway(name string) catalog.Subject {
	return catalog.Subject{Kind: catalog.SubjectIngressGateway, Name: name}
}

// Source is the subject of a problem with a whole source.
func Source(name string) catalog.Subject {
	return catalog.Subject{Kind: catalog.SubjectSource, Name: name}
}

// Intention is the subject of a problem with the intention between two services.
func Intention(from, to string) catalog.Subject {
	return catalog.Subject{Kind: catalog.SubjectIntention, Name: from + " => " + to}
}

// Intentions is the subject of a problem with reading the intentions.
func Intentions() catalog.Subject { return catalog.Subject{Kind: catalog.SubjectIntentions} }

// Compare is the order in which problems are listed.
func Compare(a, b catalog.Problem) int {
	return cmp.Or(
		cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.Source, b.Source),
		cmp.Compare(a.Fix, b.Fix), cmp.Compare(a.Severity, b.Severity))
}

// AddOnce adds a problem to a list that lacks it.
func AddOnce(list *[]catalog.Problem, p catalog.Problem) {
	if !slices.Contains(*list, p) {
		*list = append(*list, p)
	}
}
