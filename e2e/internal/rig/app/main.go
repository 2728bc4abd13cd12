// Command app is the application in the tests' containers. It imports only the standard library, so that
// a static build of it is quick.
//
//	/health       answers 200, or 503 between /health/fail and /health/pass
//	/checks       answers with the number of Envoy's health checks so far
//	/call?url=U   answers as U does
//	/slow?for=1s  answers after that time
//
// Any other path answers with the application's name, and with headers that say what it was sent.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

func main() {
	host, _ := os.Hostname()
	name := flag.String("name", host, "the name to answer with")
	listen := flag.String("listen", ":8080", "the addresses to listen on, with commas between; none only waits for a signal")
	first := flag.String("first", "", "a URL that must answer 200 before the application listens")
	last := flag.String("last", "", "a URL that must answer 200 after the application has stopped listening")
	linger := flag.Duration("linger", 0, "how long to go on serving after SIGTERM")
	probe := flag.String("get", "", "only ask this URL, and fail unless it answers 200")
	flag.Parse()

	if *probe != "" {
		mustCall("get", *probe)
		return
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	mustCall("first call", *first)
	server := &http.Server{Handler: &application{name: *name}}
	for _, address := range strings.FieldsFunc(*listen, func(r rune) bool { return r == ',' }) {
		listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
		if err != nil {
			log.Fatal(err)
		}
		go func() { _ = server.Serve(listener) }() // It ends at Shutdown.
	}
	<-signals
	time.Sleep(*linger)
	if err := server.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
	mustCall("last call", *last)
}

// mustCall ends the program unless the URL answers 200 at the first try. An empty URL is not called.
func mustCall(what, url string) {
	if url == "" {
		return
	}
	response, err := get(context.Background(), url)
	if err == nil {
		err = response.Body.Close()
	}
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	if err != nil {
		log.Fatalf("%s: %v", what, err)
	}
	log.Printf("%s: ok", what)
}

func get(ctx context.Context, url string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	return (&http.Client{Timeout: time.Minute}).Do(request)
}

type application struct {
	name    string
	failing atomic.Bool
	checks  atomic.Int64
}

func (a *application) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/call":
		forward(w, r)
		return
	case "/checks":
		_, _ = fmt.Fprint(w, a.checks.Load())
		return
	case "/health/fail", "/health/pass":
		a.failing.Store(r.URL.Path == "/health/fail")
	case "/health":
		if r.UserAgent() == "Envoy/HC" {
			a.checks.Add(1)
		}
		if a.failing.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
	case "/slow":
		delay, _ := time.ParseDuration(r.FormValue("for"))
		time.Sleep(delay)
	}
	for name, values := range r.Header {
		w.Header()["Saw-"+name] = values
	}
	w.Header().Set("Saw-Host", r.Host)
	w.Header().Set("X-Backend", a.name)
	w.Header().Set("X-Address", fmt.Sprint(r.Context().Value(http.LocalAddrContextKey)))
	w.Header().Set("X-Request-Target", r.RequestURI)
	_, _ = fmt.Fprintln(w, a.name)
}

func forward(w http.ResponseWriter, r *http.Request) {
	response, err := get(r.Context(), r.FormValue("url"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer func() { _ = response.Body.Close() }()
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	_, _ = io.Copy(w, response.Body)
}
