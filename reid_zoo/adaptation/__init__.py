"""Fitting a trained model to a new site: finetune and adapt."""
