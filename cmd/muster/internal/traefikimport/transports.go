package traefikimport

import "github.com/muster/muster/cmd/muster/internal/traefikimport/static"

// addTransports writes how the services are dialled that name no transport of their own.
func (im *importer) addTransports() {
	http, timeouts := im.dialect().section("default_transport", "serversTransport"), im.ServersTransport.ForwardingTimeouts
	im.addVerification(http, "serversTransport", im.ServersTransport.Verification)
	http.timeout("dial_timeout", timeouts.DialTimeout, "forwardingTimeouts.dialTimeout")
	http.timeout("response_header_timeout", timeouts.ResponseHeaderTimeout, "forwardingTimeouts.responseHeaderTimeout")
	http.timeout("idle_timeout", timeouts.IdleConnTimeout, "forwardingTimeouts.idleConnTimeout")

	tcp := im.dialect().section("default_tcp_transport", "tcpServersTransport")
	im.addVerification(tcp, "tcpServersTransport.tls", im.TCPServersTransport.TLS)
	tcp.timeout("dial_timeout", im.TCPServersTransport.DialTimeout, "dialTimeout")
}

func (im *importer) addVerification(transport section, option string, given static.Verification) {
	transport.flag("insecure_skip_verify", given.InsecureSkipVerify, "insecureSkipVerify")
	transport.list("root_cas", given.RootCAs, "rootCAs, from working_dir")
	for _, authority := range given.RootCAs {
		if !isInline(authority) {
			im.checkExists(option+".rootCAs", authority)
		}
	}
}
