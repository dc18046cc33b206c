//go:build integration

package console

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/webauthn"
	"github.com/chromedp/chromedp"

	"github.com/outseal/outseal/cmd/internal/testenv"
)

// browser is a headless Chromium with its own profile and virtual authenticator.
type browser struct {
	t   *testing.T
	ctx context.Context
	// consoleErrors collects script exceptions and Content Security Policy violations.
	consoleErrors *testenv.LockedBuffer
}

func newBrowser(t *testing.T) *browser {
	path, err := exec.LookPath("chromium")
	testenv.RequireNoError(t, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 800),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, endTime := context.WithTimeout(context.Background(), 3*time.Minute)
	ctx, endProcess := chromedp.NewExecAllocator(ctx, options...)
	ctx, endTab := chromedp.NewContext(ctx)
	t.Cleanup(func() { endTab(); endProcess(); endTime() })
	b := &browser{t, ctx, new(testenv.LockedBuffer)}
	messages := chromedp.Console(ctx)
	go func() {
		for m, err := range messages {
			if err == nil && (m.IsException() || m.Source == "security") {
				fmt.Fprintln(b.consoleErrors, m)
			}
		}
	}()
	_, err = chromedp.Call(ctx, webauthn.Enable, webauthn.EnableParams{})
	testenv.RequireNoError(t, err)
	_, err = chromedp.Call(ctx, webauthn.AddVirtualAuthenticator, webauthn.AddVirtualAuthenticatorParams{
		Options: &webauthn.VirtualAuthenticatorOptions{
			Protocol: webauthn.AuthenticatorProtocolCtap2, Transport: webauthn.AuthenticatorTransportInternal,
			HasResidentKey: true, HasUserVerification: true, IsUserVerified: true, AutomaticPresenceSimulation: true,
		},
	})
	testenv.RequireNoError(t, err)
	return b
}

func (b *browser) runActions(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 20*time.Second)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.t.Fatalf("%v\nthe page says:\n%s\n%s", err, b.evaluateScript("document.body.innerText"), b.consoleErrors)
	}
}

// evaluateScript returns the value of script, or "" during navigation.
func (b *browser) evaluateScript(script string) string {
	ctx, cancel := context.WithTimeout(b.ctx, 5*time.Second)
	defer cancel()
	value, _ := chromedp.Run(ctx, chromedp.Evaluate[string]("String("+script+")"))
	return value
}

// waitForText waits for a page that has loaded and shows the text.
func (b *browser) waitForText(text string) {
	b.t.Helper()
	var shown string
	for deadline := time.Now().Add(20 * time.Second); !strings.Contains(shown, text); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("the page does not show %q:\n%s\n%s", text, shown, b.consoleErrors)
		}
		shown = b.evaluateScript(`document.readyState == "complete" && !document.documentElement.hidden ? document.body.innerText : ""`)
	}
}

// openURL navigates to url, following redirects, and waits for text.
func (b *browser) openURL(url, text string) {
	b.t.Helper()
	b.evaluateScript(fmt.Sprintf(`(document.documentElement.hidden = true, location.href = %q)`, url))
	b.waitForText(text)
}

func (b *browser) clickElement(selector, expectedText string) {
	b.t.Helper()
	b.runActions(chromedp.Click(chromedp.CSS(selector)))
	b.waitForText(expectedText)
}

func (b *browser) pressKeys(keys, expectedText string) {
	b.t.Helper()
	b.runActions(chromedp.KeyEvent(keys))
	b.waitForText(expectedText)
}

// focusField presses a field's shortcut. chromedp types the character even if the page handled the event.
func (b *browser) focusField(key string) {
	b.t.Helper()
	b.runActions(chromedp.KeyEvent(key))
	b.evaluateScript(`document.activeElement.value = ""`)
}

func (b *browser) signIn(link string) {
	b.t.Helper()
	b.openURL(link, "This link works once")
	b.clickElement("button.primary", "Oldest first")
}

// checkViewports asserts that the page fits desktop and phone widths. With `go test -artifacts` it saves screenshots in both
// color schemes.
func (b *browser) checkViewports(name string) {
	b.t.Helper()
	for _, width := range []int64{390, 1280} {
		b.runActions(chromedp.EmulateViewport(width, 800))
		if b.evaluateScript(`[...document.querySelectorAll("html, nav")].every((e) => e.scrollWidth <= e.clientWidth)`) != "true" {
			b.t.Errorf("%s is wider than %d pixels", name, width)
		}
		if flag.Lookup("test.artifacts").Value.String() != "true" {
			continue
		}
		for _, scheme := range []string{"dark", "light"} {
			_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
			})
			testenv.RequireNoError(b.t, err)
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			testenv.RequireNoError(b.t, err)
			testenv.RequireNoError(b.t, os.WriteFile(filepath.Join(b.t.ArtifactDir(), fmt.Sprintf("%s-%d-%s.png", name, width, scheme)), picture, 0o600))
		}
	}
}
