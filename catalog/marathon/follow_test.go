package marathon

import (
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/testutil/marathontest"
)

// retried is longer than the longest pause between two attempts.
const retried = 10 * time.Second

func TestATaskIsFollowedFromStartToEnd(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *cluster) {
		app := web(1)
		app.HealthCheck = true
		server := c.start("m:1")
		o := c.follow(urls(server))
		for _, step := range []struct {
			state  string
			health marathontest.Result
			want   string
		}{
			{"TASK_STAGING", 0, "web=[]"},
			{"", 0, "web=[]"},
			{"", marathontest.Passing, "web=[agent:1]"},
			{"", marathontest.Failing, "web=[]"},
			{"", marathontest.Passing, "web=[agent:1]"},
			{"TASK_KILLING", marathontest.Passing, "web=[]"},
		} {
			app.Tasks[0].State, app.Tasks[0].Health = step.state, step.health
			server.SetApps(app)
			pass(moment)
			o.expect(step.want, "", "")
		}
		server.SetApps()
		pass(moment)
		o.expect("", "", "")
	})
}

func TestASingleReadIsOneRequest(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		server := c.start("m:1", web(1))
		source := c.source(Options{URLs: []string{"down:1", "m:1"}})
		readOnce(t, source).expect("web=[agent:1]", "", "")
		if got := server.Stats(); got != (marathontest.Stats{Reads: 1}) || source.Name() != "marathon" {
			t.Errorf("source %q asked %+v, want one read", source.Name(), got)
		}
	})
}

func TestEventsAreMerged(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		server := c.start("m:1")
		o := c.follow(urls(server))
		before := server.Stats().Reads
		for port := 1; port <= 200; port++ {
			server.SetApps(web(port))
			pass(time.Millisecond)
		}
		pass(moment)
		o.expect("web=[agent:200]", "", "")
		if reads := server.Stats().Reads - before; reads > 4 {
			t.Errorf("200 events caused %d reads", reads)
		}
	})
}

func TestWhichEventsCallForARead(t *testing.T) {
	for frame, want := range map[string]int{
		"event: api_post_event\r\ndata: {}\r\n\r\n":                                    1,
		"\r\n\r\nevent: instance_changed_event\ndata: {}\n\n":                          1,
		"event: deployment_success\ndata: " + strings.Repeat("x", 200_000) + "\n\n":    1,
		`data: {"eventType":"status_update_event"}` + "\r\n\r\n":                       1,
		"data: {\n\nevent: app_terminated_event\ndata: {\n\n":                          1,
		"event: event_stream_attached\ndata: {}\n\nevent: deployment_info\ndata: \n\n": 0,
	} {
		got := 0
		if readEvents(strings.NewReader(frame), func() { got++ }); got != want {
			t.Errorf("%.60q calls for %d reads, want %d", frame, got, want)
		}
	}
}

func TestLostEventsAreMadeUpFor(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *cluster) {
		server := c.start("m:1", web(1))
		o := c.follow(Options{URLs: []string{server.URL}, PollInterval: time.Minute})
		server.SetAppsSilently(web(2))
		pass(time.Minute / 2)
		o.expect("web=[agent:1]", "", "")
		pass(time.Minute / 2)
		o.expect("web=[agent:2]", "", "")

		server.SetAppsSilently(web(3))
		server.DropStreams()
		pass(moment)
		o.expect("web=[agent:3]", "", "")
	})
}

func TestReadinessIsPolledDuringADeployment(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *cluster) {
		app := web(1)
		app.Deploying = true
		server := c.start("m:1", app)
		o := c.follow(urls(server))
		o.expect("web=[]", "", "")
		app.Tasks[0].Readiness = marathontest.Passing
		server.SetAppsSilently(app)
		pass(readinessPoll)
		o.expect("web=[agent:1]", "", "")
	})
}

func TestWithoutAStreamItPollsAndSaysSo(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *cluster) {
		server := c.start("m:1", web(1))
		server.SetFault(marathontest.NoStream)
		o := c.follow(urls(server))
		server.SetApps(web(2))
		pass(streamlessPoll)
		o.expect("web=[agent:2]", "", "event stream: http://m:1 answered 404")
		server.SetFault(marathontest.NoFault)
		pass(retried)
		o.expect("web=[agent:2]", "", "")
	})
}

func TestKeepalivesHoldTheStreamOpen(t *testing.T) {
	inCluster(t, func(t *testing.T, c *cluster) {
		server := c.start("m:1")
		o := c.follow(Options{URLs: []string{server.URL}, PollInterval: time.Hour})
		pass(5 * idleTimeout)
		server.SetApps(web(1))
		pass(moment)
		o.expect("web=[agent:1]", "", "")
		if got := server.Stats(); got.Connects != 1 || got.Streams != 1 {
			t.Errorf("the server saw %+v, want one lasting stream", got)
		}
	})
}

func TestAnElectionTakesNobodyOut(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *cluster) {
		app := web(1, 2)
		app.HealthCheck, app.Deploying = true, true
		app.Tasks[0].Health, app.Tasks[0].Readiness = marathontest.Passing, marathontest.Passing
		app.Tasks[1].Health, app.Tasks[1].Readiness = marathontest.Failing, marathontest.Passing
		server := c.start("m:1", app)
		o := c.follow(urls(server))
		server.SetFault(marathontest.NoLeader)
		pass(retried)
		o.expect("web=[agent:1]", "http://m:1 answered 503", "")

		app.Tasks = append(app.Tasks, web(3).Tasks...)
		server.SetApps(app)
		server.SetFault(marathontest.BlankResults)
		pass(retried)
		o.expect("web=[agent:1]", "", "")
		o.expectHistory("web=[agent:1]")
	})
}

func TestAMalformedAnswerKeepsTheLastState(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *cluster) {
		server := c.start("m:1", web(1))
		o := c.follow(urls(server))
		for body, want := range map[string]string{
			`{}`: `field "apps" is missing`, `{"apps":null}`: `field "apps" is missing`, `{"apps":{}}`: `field "apps" has the wrong type`,
			``: "it is not valid JSON", `<html>`: "it is not valid JSON", `{"apps":[{"id":"/web"}`: "it is not valid JSON", `[]`: "it is not a JSON object",
		} {
			server.SetBody(body)
			pass(retried)
			o.expect("web=[agent:1]", "http://m:1: malformed answer: "+want, "")
		}
		server.SetBody(`{"apps":[]}`)
		pass(retried)
		o.expectHistory("web=[agent:1]", "")
	})
}

func TestAFailedFirstReadIsRetried(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *cluster) {
		server := c.start("m:1", web(1))
		server.SetFault(marathontest.Hang)
		o := c.follow(Options{URLs: []string{"down:1", server.URL}, RequestTimeout: 3 * time.Second})
		pass(retried)
		o.expect("", "cannot read down:1: connection refused; cannot read http://m:1: no answer in time", "")
		o.expectHistory()
		server.SetFault(marathontest.NoFault)
		pass(retried)
		o.expect("web=[agent:1]", "", "")
	})
}

func TestFailover(t *testing.T) {
	for name, fail := range map[string]func(*marathontest.Server){
		"stopped":   (*marathontest.Server).Stop,
		"no leader": func(s *marathontest.Server) { s.SetFault(marathontest.NoLeader) },
		"hanging":   func(s *marathontest.Server) { s.SetFault(marathontest.Hang) },
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *cluster) {
				first, second := c.start("m:1", web(1)), c.start("m:2", web(2))
				// With no poll in reach, only the stream can notice.
				o := c.follow(Options{URLs: []string{first.URL, second.URL}, PollInterval: time.Hour})
				if got := second.Stats(); got != (marathontest.Stats{}) {
					t.Errorf("the second member was asked %+v while the first worked", got)
				}
				fail(first)
				pass(2 * idleTimeout)
				second.SetApps(web(3))
				pass(moment)
				o.expect("web=[agent:3]", "", "")
				o.expectHistory("web=[agent:1]", "web=[agent:2]", "web=[agent:3]")
			})
		})
	}
}
