package filters

import (
	"fmt"
	"slices"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

const clientCertificateFilter = "client_certificate"

// ClientCertificateFilter carries out [routing.PassClientCertificate]. It is for the connections whose client is asked for a
// certificate, and comes before the [Chain].
var ClientCertificateFilter = script(clientCertificateFilter)

// clientCertificateHeaders are those that the script sets. It also leaves their values in the metadata, under the same names.
var clientCertificateHeaders = []string{"x-forwarded-tls-client-cert", "x-forwarded-tls-client-cert-info"}

func init() {
	// The planner enforces this one, by the listener's filter chains and a condition on each of the route's outcomes.
	register(routing.Kind[routing.UseTLSOptions]{
		Name: "TLS options", Stage: routing.AddressStage, Role: routing.Guard, Once: true,
		Describe: func(s routing.UseTLSOptions) string { return fmt.Sprintf("ask for the TLS options %q", s.Name) },
		Predict:  func(routing.UseTLSOptions, routing.Request) routing.Prediction { return routing.Prediction{} },
	}, func(*route, []routing.UseTLSOptions) {})
	routespec.Register("tls_options", func(name routespec.Text, _ routespec.Scope) (routing.UseTLSOptions, error) {
		return routing.UseTLSOptions{Name: string(name)}, nil
	})

	register(routing.Kind[routing.PassClientCertificate]{
		Name: "passing on a client's certificate", Stage: routing.AddressStage, Role: routing.Edit,
		Describe: func(routing.PassClientCertificate) string { return "tell the service of the client's certificate" },
	}, configureClientCertificate)
	routespec.Register("pass_client_certificate", func(bool, routespec.Scope) (routing.PassClientCertificate, error) {
		return routing.PassClientCertificate{PEM: true, Fields: slices.Clone(routing.CertificateFields)}, nil
	})
}

func configureClientCertificate(r *route, steps []routing.PassClientCertificate) {
	settings := table{}
	for _, step := range steps {
		if step.PEM {
			settings["pem"] = true
		}
		if len(step.Fields) > 0 {
			settings["fields"] = setOf(step.Fields, func(field string) string { return field })
		}
	}
	r.enableScript(clientCertificateFilter, settings)
	// The route sets the headers again, so that a connection without the script cannot bring its own through a trusted proxy.
	for _, name := range clientCertificateHeaders {
		if !slices.Contains(r.envoy.GetRequestHeadersToRemove(), name) {
			r.envoy.RequestHeadersToRemove = append(r.envoy.RequestHeadersToRemove, name)
			r.envoy.RequestHeadersToAdd = append(r.envoy.RequestHeadersToAdd, envoyconf.Appending(name, fromMetadata(name)))
		}
	}
}
