"""Alerts, to the log and to a Slack-compatible webhook."""

from dueline_services.alerts.alerter import Alerter
from dueline_services.alerts.digest import Topic
from dueline_services.alerts.options import AlertOptions
