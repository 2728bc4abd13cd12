// Package browser drives headless Chromium, which can reach nothing but loopback.
package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/muster/muster/e2e/internal/rig"
)

const (
	programVariable = "CHROMIUM_BIN"
	// problemVariable carries a failed installation to the tests that it concerns.
	problemVariable = "MUSTER_E2E_CHROMIUM_PROBLEM"
	// lifetime only ends a test that would hang.
	lifetime = 8 * time.Minute
)

// Prepare finds or installs Chromium. It comes before [rig.Main], in whose namespace nothing can be fetched.
func Prepare() {
	if rig.InNamespace() {
		return
	}
	var log strings.Builder
	install := exec.CommandContext(context.Background(), rig.Source("e2e/install.sh"), "chromium")
	install.Stderr = &log
	// Only a NUL can keep a variable from being set, and Start then fails by itself.
	if path, err := install.Output(); err != nil {
		_ = os.Setenv(problemVariable, log.String()+err.Error())
	} else {
		_ = os.Setenv(programVariable, strings.TrimSpace(string(path)))
	}
}

// Browser is a running Chromium, in which every name under .test leads to 127.0.0.1.
type Browser struct{ ctx context.Context }

// Start starts a browser, until the test ends.
func Start(tb testing.TB) Browser {
	tb.Helper()
	if problem := os.Getenv(problemVariable); problem != "" {
		tb.Fatal(problem)
	}
	ctx, cancel := context.WithTimeout(context.Background(), lifetime)
	// The defaults turn background networking off, and the sandbox only for root.
	ctx, release := chromedp.NewExecAllocator(ctx, slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(os.Getenv(programVariable)), chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	})...)
	ctx, stop := chromedp.NewContext(ctx)
	tb.Cleanup(func() {
		stop()
		release()
		cancel()
	})
	rig.Check(tb, chromedp.Do(ctx))
	return Browser{ctx}
}

// Tab is one tab of a browser.
type Tab struct {
	tb  testing.TB
	ctx context.Context

	mu         sync.Mutex
	complaints []string
}

// NewTab opens a tab. The test fails if a script in it throws, or a page breaks its content security policy.
func (b Browser) NewTab(tb testing.TB) *Tab {
	tb.Helper()
	ctx, closeTab := chromedp.NewContext(b.ctx)
	t := &Tab{tb: tb, ctx: ctx}
	var listening sync.WaitGroup
	tb.Cleanup(func() {
		closeTab()
		listening.Wait()
		for _, complaint := range t.TakeComplaints() {
			tb.Errorf("the browser complains: %s", complaint)
		}
	})
	t.Resize(1280, 800)
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for message, err := range messages {
			if err == nil && (message.IsException() || message.Type == chromedp.ConsoleError && message.Source != "network") {
				t.mu.Lock()
				t.complaints = append(t.complaints, message.String())
				t.mu.Unlock()
			}
		}
	})
	return t
}

// TakeComplaints returns the errors in the console, which then no longer fail the test.
func (t *Tab) TakeComplaints() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	complaints := t.complaints
	t.complaints = nil
	return complaints
}

func (t *Tab) do(action chromedp.Action[chromedp.Void]) {
	t.tb.Helper()
	rig.Check(t.tb, chromedp.Do(t.ctx, action))
}

// Open loads a URL.
func (t *Tab) Open(url string) {
	t.tb.Helper()
	t.do(chromedp.Navigate(url))
}

// Resize sets the size of the window's content.
func (t *Tab) Resize(width, height int64) {
	t.tb.Helper()
	t.do(chromedp.EmulateViewport(width, height))
}

// Prefer sets the system's colour scheme: light or dark.
func (t *Tab) Prefer(scheme string) {
	t.tb.Helper()
	_, err := chromedp.Call(t.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	rig.Check(t.tb, err)
}

func (t *Tab) evaluate(expression string) (string, error) {
	return chromedp.Run(t.ctx, chromedp.Evaluate[string]("(async () => String(await ("+expression+")))()", chromedp.EvalAwaitPromise))
}

// Evaluate returns the value of a JavaScript expression, as text.
func (t *Tab) Evaluate(expression string) string {
	t.tb.Helper()
	value, err := t.evaluate(expression)
	rig.Check(t.tb, err)
	return value
}

// Await waits until an expression has a value.
func (t *Tab) Await(expression, want string) {
	t.tb.Helper()
	rig.Await(t.tb, expression, func() error {
		got, err := t.evaluate(expression)
		if err == nil && got != want {
			return fmt.Errorf("it is %q, want %q", got, want)
		}
		return err
	})
}

func all(selector string) string {
	quoted, _ := json.Marshal(selector) // A string always can be.
	return fmt.Sprintf("[...document.querySelectorAll(%s)].filter(e => e.checkVisibility({visibilityProperty: true}))", quoted)
}

// AwaitCount waits until that many elements can be seen.
func (t *Tab) AwaitCount(selector string, count int) {
	t.tb.Helper()
	t.Await(all(selector)+".length", strconv.Itoa(count))
}

// AwaitText waits until some one element that can be seen has each of the texts.
func (t *Tab) AwaitText(selector string, texts ...string) {
	t.tb.Helper()
	rig.Await(t.tb, fmt.Sprintf("%q in %s", texts, selector), func() error {
		elements, err := chromedp.Run(t.ctx, chromedp.Evaluate[[]string](all(selector)+".map(e => e.innerText ?? e.textContent)"))
		if err == nil && !slices.ContainsFunc(elements, func(element string) bool {
			return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(element, text) })
		}) {
			return fmt.Errorf("there are only %.2000q", elements)
		}
		return err
	})
}

// Click clicks the first such element once nothing covers it. It aims and clicks in one step, as a live page may move.
func (t *Tab) Click(selector string) {
	t.tb.Helper()
	t.Await(`(e => {
		e.scrollIntoView({block: "center"});
		const {x, y, width, height} = e.getClientRects()[0], hit = document.elementFromPoint(x + width/2, y + height/2);
		if (!e.contains(hit)) return "covered by " + hit.outerHTML;
		e.focus();
		hit.dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true}));
		return "clicked";
	})(`+all(selector)+"[0])", "clicked")
}

// Press presses a key for each character. A carriage return is Enter.
func (t *Tab) Press(keys string) {
	t.tb.Helper()
	t.do(chromedp.KeyEvent(keys))
}

// PressUntil presses a key again and again, until an expression is true.
func (t *Tab) PressUntil(key, expression string) {
	t.tb.Helper()
	const maxPresses = 200
	for range maxPresses {
		if t.Evaluate(expression) == "true" {
			return
		}
		t.Press(key)
	}
	t.tb.Fatalf("%s is not true after %d presses of %q", expression, maxPresses, key)
}

// Fill types over what a field holds.
func (t *Tab) Fill(selector, keys string) {
	t.tb.Helper()
	t.Click(selector)
	t.Evaluate("document.activeElement.select()")
	t.Press(keys)
}

// Photograph saves a picture of the page, if SCREENSHOTS names a folder.
func (t *Tab) Photograph(name string) {
	t.tb.Helper()
	if folder := os.Getenv("SCREENSHOTS"); folder != "" {
		picture, err := chromedp.Run(t.ctx, chromedp.FullScreenshot(100))
		rig.Check(t.tb, err)
		rig.Check(t.tb, os.WriteFile(filepath.Join(folder, name+".png"), picture, 0o644))
	}
}
