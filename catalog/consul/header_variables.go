package consul

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

// envoyVariable matches an escaped percent sign, or what Envoy would fill in: Consul hands it a header's value as a format string.
var envoyVariable = regexp.MustCompile(`%%|%[A-Z][A-Z0-9_]*(\(.*?\))?(:\d+)?%`)

// headerVariables are those that are filled in, in upper case.
var headerVariables = map[string]routing.Fact{
	"%DOWNSTREAM_REMOTE_ADDRESS%":              routing.ClientAddressAndPort,
	"%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%": routing.ClientAddress,
	"%DOWNSTREAM_LOCAL_PORT%":                  routing.ListenerPort,
	"%REQ(:AUTHORITY)%":                        routing.RequestHost,
	"%REQ(HOST)%":                              routing.RequestHost,
	"%REQ(:PATH)%":                             routing.RequestTarget,
	"%REQ(X-FORWARDED-PROTO)%":                 routing.RequestScheme,
}

// headerValue maps the value that an entry gives a header. A variable that is not known stays text, and is reported.
func (r reporter) headerValue(name, value string) (template routing.Template) {
	var text strings.Builder
	next := 0
	for _, span := range envoyVariable.FindAllStringIndex(value, -1) {
		text.WriteString(value[next:span[0]])
		variable := value[span[0]:span[1]]
		next = span[1]
		switch fact, known := headerVariables[strings.ToUpper(variable)]; {
		case known:
			template = append(append(template, routing.Text(text.String())...), routing.Fragment{Fact: fact})
			text.Reset()
		case variable == "%%":
			text.WriteByte('%')
		default:
			r.warning(fmt.Sprintf("the variable %.60s in header %s is not supported", variable, name), "remove it; it is sent as it is written")
			text.WriteString(variable)
		}
	}
	return append(template, routing.Text(text.String()+value[next:])...)
}
