package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// Envoy rejects the whole JWT filter for one provider's file, and keeps the one that it had.
func TestAMissingFileOfKeysKeepsNoOldAccess(t *testing.T) {
	t.Parallel()
	consul, inbound := startLaterConsul(t), rig.FreePort(t)
	consul.write(t, api.ProxyDefaults, api.ProxyConfigGlobal, `"Config":{"protocol":"http"}`)
	consul.Register(t, withSidecar("api", rig.StartBackend(t, "api-1"), inbound, calling()))
	staff, newStaff, partner := newMeshIssuer(t, "staff"), newMeshIssuer(t, "staff"), newMeshIssuer(t, "partner")
	provide := func(name, key, value string) {
		consul.keep(api.JWTProvider, name, fmt.Sprintf(`"Issuer": %q, "JSONWebKeySet": {"Local": {%q: %q}}`, name, key, value))
	}
	partnerKeys := rig.WriteFile(t, "keys.json", string(partner.keySet(t)))
	provide("staff", "JWKS", base64.StdEncoding.EncodeToString(staff.keySet(t)))
	provide("partner", "Filename", partnerKeys)
	const withToken = `{"Action": "allow", "HTTP": {"PathPrefix": "/"}, "JWT": {"Providers": [{"Name": "staff"}, {"Name": "partner"}]}}`
	intend(t, consul.Consul, "web", "api", "["+withToken+"]")
	server := rig.Serve(t, "--consul", withPermissions(t, &rig.Consul{Addr: consul.relay}))
	server.StartEnvoy(t, rig.Delta, "--sidecar-for", "api-1").AllowRejections()
	asWeb := dropInSidecar{inbound: inbound}.dial(t, leafOf(t, consul.Consul, "web"))
	call := func(issuer meshIssuer, path string) rig.Request {
		request := withBearer(inbound, path, issuer.token(t, nil))
		request.TLS = asWeb.TLS
		return request
	}
	call(staff, "/").AwaitStatus(t, http.StatusOK)
	call(partner, "/").Expect(t, http.StatusOK)

	provide("partner", "Filename", filepath.Join(t.TempDir(), "missing.json"))
	call(partner, "/").AwaitStatus(t, http.StatusForbidden)
	call(staff, "/closed").Expect(t, http.StatusOK)
	server.AwaitProblem(t, "proxy", "missing.json")

	intend(t, consul.Consul, "web", "api", `[{"Action": "deny", "HTTP": {"PathPrefix": "/closed"}}, `+withToken+"]")
	call(staff, "/closed").AwaitStatus(t, http.StatusForbidden)
	call(staff, "/").Expect(t, http.StatusOK)
	provide("staff", "JWKS", base64.StdEncoding.EncodeToString(newStaff.keySet(t)))
	call(staff, "/").AwaitStatus(t, http.StatusForbidden)

	provide("partner", "Filename", partnerKeys)
	call(newStaff, "/").AwaitStatus(t, http.StatusOK)
	call(partner, "/").AwaitStatus(t, http.StatusOK)
}
