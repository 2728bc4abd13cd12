package nack

import "testing"

func TestEachListenerOfARejectionIsToldApart(t *testing.T) {
	m := New("Error adding/updating listener(s) taken: cannot bind '0.0.0.0:8080': Address already in use\n" +
		"low: cannot bind '0.0.0.0:80': Permission denied\n" +
		"patched: unknown filter 'example.filter'\n" +
		"last: cannot bind '0.0.0.0:8081': Address already in use\n")
	for name, want := range map[string][2]bool{
		"taken": {true, true}, "low": {true, false}, "patched": {true, false}, "last": {true, true}, "ken": {},
	} {
		if got := [2]bool{m.Blames(name), m.AddressesInUse().Blames(name)}; got != want {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
	if rest := m.WithoutBindFailures(); rest != "patched: unknown filter 'example.filter'" || !m.FailedToBind() {
		t.Errorf("without its failures to bind, it is %q", rest)
	}
	if !m.Cites(`{"name": "example.filter"}`) || m.Cites("unknown filter") {
		t.Error("want only what is in quotes to be cited")
	}
}

func TestAQuotedTagCannotPassForADuplicateDomain(t *testing.T) {
	const text = "Only unique values for domains are permitted. Duplicate entry of domain a.test in route http"
	if !New(text).IsDuplicateDomain("a.test") || New(text).IsDuplicateDomain("a") || New("bad regex '"+text+"'").IsDuplicateDomain("a.test") {
		t.Error("want only the whole domain, at the start")
	}
}
