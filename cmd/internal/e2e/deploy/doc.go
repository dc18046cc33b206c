// Package deploy contains the end-to-end tests of deployment: Kubernetes, packet rules, reloads, shutdown and metrics.
package deploy
