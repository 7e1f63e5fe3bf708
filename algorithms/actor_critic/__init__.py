"""What SAC and PPO share: networks, memory, acting, and cloning."""
