package routetable

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// keyAuthorization returns the body that meets an HTTP-01 challenge: the token that ends the path, a dot and a thumbprint.
// The route's match leaves the token only letters, digits, '_' and '-'.
func keyAuthorization(thumbprint string) *corev3.SubstitutionFormatString {
	format := envoyconf.CEL(`re.extract(request.url_path, '([^/]+)$', r'\1')`) + envoyconf.Format(routing.Template{{Text: "." + thumbprint}})
	return &corev3.SubstitutionFormatString{Format: &corev3.SubstitutionFormatString_TextFormatSource{TextFormatSource: envoyconf.Inline(format)}}
}
