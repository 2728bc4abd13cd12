package envoyconf

import (
	"strings"

	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/muster/muster/internal/model/routing"
)

func Overwriting(name, format string) *corev3.HeaderValueOption {
	return &corev3.HeaderValueOption{Header: &corev3.HeaderValue{Key: name, Value: format}, AppendAction: corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD}
}

var Facts = map[routing.Fact]string{
	routing.RequestHost:   "%REQ(:authority)%",
	routing.RequestPath:   "%PATH(NQ:PATH)%",
	routing.RequestTarget: "%REQ(:path)%",
	routing.RequestScheme: "%REQ(x-forwarded-proto)%",
	routing.ClientAddress: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%",
	routing.ListenerPort:  "%DOWNSTREAM_LOCAL_PORT%",
}

// Format writes a template in Envoy's format language, in which users' text stays text.
func Format(template routing.Template) string {
	var text strings.Builder
	for _, fragment := range template {
		text.WriteString(strings.ReplaceAll(fragment.Text, "%", "%%") + Facts[fragment.Fact])
	}
	return text.String()
}

func Adding(name, format string, how corev3.HeaderValueOption_HeaderAppendAction) *mutationrulesv3.HeaderMutation {
	option := &corev3.HeaderValueOption{Header: &corev3.HeaderValue{Key: name, Value: format}, AppendAction: how}
	return &mutationrulesv3.HeaderMutation{Action: &mutationrulesv3.HeaderMutation_Append{Append: option}}
}

// CEL is the format string of a CEL expression. Envoy adds no header whose value comes out empty.
func CEL(expression string) string { return "%CEL(" + expression + ")%" }
