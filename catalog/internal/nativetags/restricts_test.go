package nativetags

import (
	"strings"
	"testing"
)

func TestWhichTagsRestrict(t *testing.T) {
	for want, tags := range map[bool]string{
		true: `muster.ip_allow=10.0.0.0/8 MUSTER.IP_ALOW=x muster.allow=web muster.route.a.basic_auth.users=x muster.client_ip=10.0.0.1
			muster.jwt.issuer=x muster.gateway=inner muster.gatway=inner muster.gateway:inner muster.listener=a muster.route.a.gateway=inner
			muster.enable=false muster.enable=flase muster.enabel=false traefik.http.routers.a.middlewares=staff`,
		false: `muster.host=a.test muster.hots=a.test muster.enable=true muster.weight=2 muster.wieght=2 muster.tcp_listener=db muster.port=x
			muster.check.path=/ muster.upstream.auth=9000 muster.route.a.path=/ muster.retry.attempts=2 traefik.enable=true v2`,
	} {
		for tag := range strings.FieldsSeq(tags) {
			if Restricts(tag) != want {
				t.Errorf("%s: want %t", tag, want)
			}
		}
	}
}
