package consul

import (
	"encoding/json"
	"fmt"
	"testing"
)

func TestACheckIsReadAgainOnlyIfItFailsInAnotherWay(t *testing.T) {
	digest := func(output string) uint64 {
		var check wireCheck
		if err := json.Unmarshal(fmt.Appendf(nil, `{"Status":"critical","Output":%q}`, output), &check); err != nil {
			t.Fatal(err)
		}
		return check.digest()
	}
	const answered = "HTTP GET http://a.test/up: 503 Service Unavailable Output: "
	if digest(answered+"at 12:00") != digest(answered+"at 12:01") {
		t.Error("a change of the body counts")
	}
	if digest(answered) == digest(`Get "http://a.test/up": connection refused`) {
		t.Error("an instance that has begun to answer is still quoted as refusing connections")
	}
}
